# Read by Zensical, in `make docs`.
site_name: bayes_basis
use_directory_urls: false  # so that the site can be read from disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}
            # Besides private names, leave out the methods on plain arrays that serve other layers.
            filters:
              - "!^_"
              - "!^(after|align|as_calibrated|averaging|batches|cautions?|checked_rule|corrected_for)$"
              - "!^(field_draws|field_moments|fields|fingerprint|fitted_errors|from_dataset|from_parts)$"
              - "!^(inputs|is_of|label|label_moments|misfits?|mixture|moments|near|near_folds|nearness)$"
              - "!^(problem_of|region|search|to_dataset|unfixed|whole|widened)$"
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/first-calibration.md
      - tutorials/reading-the-report.md
      - tutorials/targets.md
      - tutorials/climate.md
      - tutorials/cluster.md
      - tutorials/own-model.md
      - from-hmer.md
      - from-sepia.md
  - How to:
      - your-data.md
      - parameters.md
      - observations.md
      - errors.md
      - running.md
      - emulators.md
      - waves.md
      - pymc.md
      - diagnostics.md
      - figures.md
      - saving.md
      - large-problems.md
  - Explanation:
      - choosing-a-method.md
      - mathematics.md
      - benchmarks.md
      - architecture.md
  - Reference:
      - Overview: api.md
      - reference/data.md
      - reference/running.md
      - reference/emulators.md
      - reference/matching.md
      - reference/calibration.md
      - reference/covariances.md
      - reference/figures.md
      - reference/examples.md
