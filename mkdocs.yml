site_name: ppl-models
theme:
  name: readthedocs
  navigation_depth: 2
extra_css: [tables.css]
hooks: [docs/hooks.py]
exclude_docs: "*.py"
not_in_nav: /results/*/*.md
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
  - A first audit: index.md
  - Reading the report: audit.md
  - Your own data:
      - Tables: tables.md
      - Series: processes.md
      - Fields and images: fields.md
      - From stations to a map: stations.md
      - Forecasts, finer grids and sensors: weather.md
      - Latent processes: latents.md
  - Methods and models:
      - Choosing a method: choosing.md
      - Backends: backends.md
      - Models: models.md
      - Your own model or backend: extending.md
      - Judging your own method: your-method.md
  - Running:
      - Commands and Python: usage.md
      - Sweeps: sweeps.md
      - GPUs: devices.md
      - Limits and troubleshooting: limits.md
  - Reference:
      - Settings: settings.md
      - API: api.md
      - The run file: run-file.md
      - A map of the code: development.md
  - Evidence:
      - Performance: performance.md
      - Reproductions: results/README.md
