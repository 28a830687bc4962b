repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: uv run --extra dev ruff check
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: uv run --extra dev ruff format --check
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: uv run --extra dev mypy
        language: system
        files: ^src/
        pass_filenames: false
      - id: lint-imports
        name: imports point down
        entry: uv run --extra dev lint-imports
        language: system
        files: ^src/
        pass_filenames: false
      - id: constraints
        name: constraints.txt agrees with pyproject.toml
        entry: .ci/constraints --check
        language: system
        files: ^(pyproject\.toml|constraints\.txt)$
        pass_filenames: false
