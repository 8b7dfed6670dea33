site_name: metabench
site_description: Fixed task sets, fast simulators and a verifier for meta-reinforcement learning
strict: true
use_directory_urls: false
hooks: [scripts/site/pages.py]
extra_css: [style.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

plugins:
  - search:
      separator: '[\s\-.,:=()\[\]]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            docstring_options: {warnings: false}
            extensions: [scripts/site/docstrings.py]
            filters: []
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# scripts/site/pages.py takes the navigation from the README's list of pages.
