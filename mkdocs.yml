site_name: auricle
site_description: Tells which sounds occur in a home recording and when, and separates them.
strict: true
use_directory_urls: false # The built pages also work from the file system.
theme:
  name: readthedocs
  highlightjs: false # It would be loaded from a third party's server.
extra_css: [tables.css]
hooks: [scripts/manual/hooks.py]
markdown_extensions:
  - toc: { permalink: true }
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Start:
      - installation.md
      - quickstart-home.md
      - quickstart-research.md
  - Guides:
      - detecting.md
      - report.md
      - separating.md
      - learning.md
      - listening.md
      - home-assistant.md
      - serve.md
      - scoring.md
      - tuning.md
      - data.md
      - training.md
      - custom-networks.md
      - experiments.md
      - pretraining.md
  - Reference:
      - reference/cli.md
      - reference/api.md
      - reference/recipes.md
      - reference/server.md
      - reference/classes.md
      - reference/formats.md
  - Results:
      - model-card.md
      - benchmarks.md
      - recipe-results.md
      - papers.md
  - Project:
      - contributing.md
      - changelog.md
