from ppl_models.cli.main import main

main()
