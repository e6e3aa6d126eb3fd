site_name: ppl-models
theme:
  name: readthedocs
  navigation_depth: 2
extra_css: [tables.css]
hooks: [docs/hooks.py]
exclude_docs: "*.py"
not_in_nav: /results/*/**/*.md
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions: [tables, fenced_code, { toc: { permalink: true } }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: false
            docstring_section_style: list
            docstring_options: { warnings: false }
nav:
  - Start: index.md
  - Tutorials:
      - tutorial-table.md
      - tutorial-audit.md
      - tutorial-series.md
      - tutorial-stations.md
  - Background:
      - ideas.md
  - How to:
      - choosing.md
      - suggest.md
      - arviz.md
      - numpyro.md
      - fields.md
      - weather.md
      - latents.md
      - your-method.md
      - extending.md
      - sweeps.md
      - devices.md
  - Reference:
      - usage.md
      - tables.md
      - processes.md
      - stations.md
      - models.md
      - backends.md
      - audit.md
      - limits.md
      - settings.md
      - api.md
      - run-file.md
      - development.md
  - Evidence:
      - performance.md
      - results/README.md
