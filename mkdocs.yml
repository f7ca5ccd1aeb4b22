site_name: cudnn_py
site_description: NVIDIA cuDNN from pure Python
site_dir: build/site

nav:
  - Start:
      - index.md
      - start/installation.md
      - start/tutorial.md
      - start/examples.md
  - Concepts:
      - concepts/levels.md
      - concepts/calls.md
      - concepts/changing_shapes.md
      - concepts/arrays.md
      - concepts/streams.md
      - concepts/cuda_graphs.md
      - concepts/precision.md
  - Guides:
      - guides/frameworks.md
      - guides/pytorch.md
      - guides/jax.md
      - guides/graphs.md
      - guides/descriptors.md
      - guides/migration.md
      - guides/troubleshooting.md
  - Operations:
      - operations/attention.md
      - operations/multi_head_attention.md
      - operations/norms.md
      - operations/convolution.md
      - operations/linear.md
      - operations/pooling.md
      - operations/elementwise.md
      - operations/sequences.md
  - Reference:
      - reference/api.md
      - reference/support.md
      - reference/qualified.md
      - reference/faults.md
      - reference/performance.md
      - reference/environment.md
      - reference/stability.md
      - reference/changelog.md
  - Maintaining:
      - maintaining/architecture.md
      - maintaining/routes.md
      - maintaining/contributing.md
      - maintaining/testing.md
      - maintaining/new_release.md

# tools/docgen/hooks.py makes these. Links and the search lead to them.
not_in_nav: |
  /reference/api/
  /start/examples/
  /maintaining/core.md

extra_css:
  - width.css

hooks:
  - tools/docgen/hooks.py

watch:
  - CHANGELOG.md
  - cudnn_py
  - examples

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site loads nothing from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light colours }

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # GitHub's anchors

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'
  - autorefs:
      link_titles: false
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            docstring_style: null
            filters: ["!^_", "^__call__$"]
            group_by_category: false
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
