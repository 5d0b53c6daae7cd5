"""Read the source's import graph."""

import ast
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def module_file(name):
    """The repository file of one of our modules, or None."""
    parts = name.split(".")
    if parts[0] != "coreshift":
        return None
    base = REPOSITORY.joinpath(*(parts[1:] if parts[1:2] in (["pipeline"], ["trainer"]) else parts))
    return next((path for path in (base.with_suffix(".py"), base / "__init__.py") if path.is_file()), None)


def imported(path, function=None):
    """Every name that a file imports. With `function`, other top-level functions are passed over."""
    package = path.parent.relative_to(REPOSITORY).parts
    package = package if package[0] == "coreshift" else ("coreshift", *package)
    body = ast.parse(path.read_text()).body
    if function:
        kept = {function} if function == "report" else {function, "load_run"}
        body = [node for node in body if getattr(node, "name", None) in kept or isinstance(node, ast.ImportFrom)]
    names = set()
    for node in (inner for outer in body for inner in ast.walk(outer)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join([*parent, *filter(None, [node.module])])
            names |= {module, *(f"{module}.{alias.name}" for alias in node.names)}
    return names


def stage_files(side, stage):
    """The source files that a stage can run, apart from the packages' own docstring-only roots."""
    entry = REPOSITORY / side / "stages.py"
    roots = {REPOSITORY / name / "__init__.py" for name in ("coreshift", "pipeline", "trainer")}
    roots.add(REPOSITORY / "trainer" / "migrations.py")  # only for loading a model, which no stage does
    files, pending = {entry}, imported(entry, stage)
    while pending:
        path = module_file(pending.pop())
        if path and path not in files | roots:
            files.add(path)
            pending |= imported(path)
    return {path.relative_to(REPOSITORY) for path in files}
