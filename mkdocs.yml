site_name: fastmultiway
nav:
  - index.md
  - Guides: [tucker.md, stability.md, cp.md, statis.md, findings.md, plots.md, data.md, simulation.md]
  - Reference: [methods.md, accuracy.md, performance.md, limits.md, from-other-packages.md, api.md]
  - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            inherited_members: true
            show_source: false
            show_root_heading: true
            heading_level: 2
            filters: ["!^_", "!^(figures|count|index)$"]
