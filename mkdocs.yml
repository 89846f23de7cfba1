site_name: gpuboost
site_dir: build/site
strict: true
use_directory_urls: false  # so that it can be read from disk
hooks: [tools/site_pages.py]
validation: {anchors: warn, omitted_files: warn}
not_in_nav: examples/*

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [site.css]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warnings: false}
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - Home: index.md
      - install.md
      - guide.md
      - pictures.md
      - xgboost.md
      - migrating.md
      - CHANGELOG.md
  - Boosting:
      - defaults.md
      - data.md
      - text.md
      - objectives.md
      - growth.md
      - validation.md
      - boosters.md
  - Other models: [ranking.md, survival.md, uncertainty.md, trees.md]
  - Recipes: [pricing.md, forecasting.md, competition.md]
  - After the fit: [explaining.md, saving.md]
  - Hardware: [gpu.md, scale.md, performance.md, benchmark.md]
  - Reference: [parameters.md, api.md, mathematics.md, format.md]
  - Working on gpuboost: [contributing.md, design.md]
