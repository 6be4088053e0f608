site_name: raydata
use_directory_urls: false # so site/index.html also opens from a disk
theme:
  name: material
  font: false # so the manual asks no other site for anything
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
  palette: {primary: blue}
extra_css: [site/style.css]
exclude_docs: site/*.py
hooks: [docs/site/commands.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
nav:
  - Home: README.md
  - Tutorial:
      - Installing: install.md
      - From a folder to a trained model: tutorial.md
  - Guides:
      - Build:
          - Building a dataset: building.md
          - Layouts, labels and splits: layouts.md
          - Boxes, instance masks and keypoints: boxes.md
          - Pairs: pairs.md
          - Deep pictures and tiles: rasters.md
          - Videos: videos.md
          - URLs and captions: urls.md
          - Your own Ray Data pipeline: pipelines.md
      - Curate:
          - Filter, export and look: looking.md
          - Adding columns: annotate.md
          - Duplicates: duplicates.md
          - Changing a dataset: changing.md
      - Train:
          - Training: training.md
          - Augmentation: augmentation.md
          - Vision-language and diffusion: multimodal.md
          - Frameworks: frameworks.md
          - Large and remote data: large-data.md
      - Operate:
          - Running a long job: operating.md
          - Clusters: clusters.md
          - Object stores and the Hub: storage.md
          - Moving from other tools: migrating.md
          - Reading shards with other tools: other-tools.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - Failures, warnings and limits: failures.md
      - Stored format: format.md
  - Design:
      - Architecture: architecture.md
      - The kernel: kernel.md
      - Benchmarks: benchmarks.md
      - Extending raydata: extending.md
