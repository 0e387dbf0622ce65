"""The MkDocs hook that adds the generated references and the repository's top-level pages to the manual."""

from pathlib import Path

from api_reference import render_api_reference
from class_reference import render_class_reference
from cli_reference import render_cli_reference
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from recipe_reference import render_recipe_reference

REPOSITORY = Path(__file__).parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {
        "reference/api.md": render_api_reference(),
        "reference/classes.md": render_class_reference(),
        "reference/cli.md": render_cli_reference(),
        "reference/recipes.md": render_recipe_reference(),
    }
    for name in ("CHANGELOG.md", "CONTRIBUTING.md"):
        pages[name.lower()] = (REPOSITORY / name).read_text("utf-8").replace("](docs/", "](")
    for path, content in pages.items():
        files.append(File.generated(config, path, content=content))
    return files
