site_name: ncet-dsl
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
hooks: [docs/api_hook.py]
exclude_docs: |
  *.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            members_order: source
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_", "^__call__$", "!^query$"]  # `Property.query` is internal
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-chtml.min.js
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - index.md
  - Guides:
      - guides/write-a-network.md
      - guides/check-shapes.md
      - guides/train.md
      - guides/import-pytorch.md
      - guides/import-onnx.md
      - guides/import-sklearn.md
      - guides/bounds.md
      - guides/embed.md
      - guides/optimise.md
      - guides/verify.md
      - guides/certify.md
      - guides/derivatives.md
      - guides/edit-graphs.md
      - guides/many-machines.md
      - guides/migrate.md
  - exactness.md
  - benchmarks.md
  - Operators:
      - operators/affine.md
      - operators/piecewise.md
      - operators/max.md
      - operators/rearrange.md
      - operators/smooth.md
      - operators/attention.md
      - operators/steps.md
      - operators/derivatives.md
  - Reference:
      - reference/api.md
      - reference/modules.md
      - reference/builder.md
      - reference/operators.md
      - reference/search.md
      - reference/certificates.md
      - reference/encodings.md
      - reference/solve.md
      - reference/command-line.md
      - reference/records.md
      - reference/errors.md
      - reference/mypy.md
      - reference/pytorch.md
      - reference/generated-source.md
      - reference/onnx.md
      - reference/graphs.md
      - reference/vnnlib.md
      - reference/archive.md
      - reference/limits.md
  - architecture.md
