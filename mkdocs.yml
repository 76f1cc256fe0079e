site_name: Voxact
site_description: Sparse convolution whose maps are verified before any kernel follows them
site_dir: build/site
# So that the manual can also be read from disk.
use_directory_urls: false
strict: true
exclude_docs: figures.yml
not_in_nav: source/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - Installing: install.md
      - Quick start: quickstart.md
      - Tutorial: tutorial.md
      - Troubleshooting: troubleshooting.md
  - Moving to Voxact:
      - Running existing code: existing-code.md
      - From MinkowskiEngine: minkowski.md
      - From SparseConvNet: sparseconvnet.md
      - From spconv: spconv.md
      - From FlexGEMM: flex_gemm.md
  - Tasks:
      - Reading and writing clouds: clouds.md
      - Turning points into voxels: points.md
      - Building a network: python.md
      - Pooling, pruning and dense grids: operations.md
      - Using your own index lists: index-lists.md
      - Training: training.md
      - Exporting and deploying: deploy.md
      - Using the command: command.md
      - Labelling large scenes: large-scenes.md
      - Verifying a map: verification.md
      - Using the engine from C++: cpp.md
  - Reference:
      - Python API:
          - voxact: api/voxact.md
          - voxact.nn: api/nn.md
          - voxact.functional: api/functional.md
          - voxact.models: api/models.md
          - voxact.minkowski: api/minkowski.md
          - voxact.sparseconvnet: api/sparseconvnet.md
          - voxact.spconv: api/spconv.md
          - voxact.flex_gemm: api/flex_gemm.md
      - Glossary: glossary.md
      - The model file: model-format.md
      - Performance: performance.md
      - Reliability: reliability.md
      - Changelog: source/CHANGELOG.md
  - Development:
      - Contributing: source/CONTRIBUTING.md
      - Building and testing: development.md
      - Architecture: architecture.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [scripts/docs_links.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python_bindings]
          options:
            docstring_style: google
            # It does not load torch, so it cannot see inherited constructors. A test checks the names.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
