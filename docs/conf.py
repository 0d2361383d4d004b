"""The manual as a site. From the repository's root:

uv run --only-group docs sphinx-build -W -c docs . build/site
"""

import re
import shutil
from pathlib import Path

from pygments.lexers import TextLexer

project = html_title = "bayes_decide"
extensions = ["myst_nb"]
html_theme = "furo"
html_static_path = html_css_files = ["site.css"]
smartquotes = False  # it would turn the hyphens of --flag into a dash
html_show_copyright = html_copy_source = False

# The source is the whole repository, so that a relative link means the same there and here.
root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "docs/*.md",
    "models/README.md",
    "notebooks/README.md",
    "notebooks/*.ipynb",
]
myst_heading_anchors = 4
nb_execution_mode = "off"

# Each of these pages has a table of links, which gives the sidebar its entries and their order.
INDEXES = ("README", "notebooks/README")


def add_contents(app, page, source):
    """Add the toctree that Sphinx needs, which would be clutter in the repository."""
    if page in INDEXES:
        rows = "\n".join(line for line in source[0].splitlines() if line.startswith("|"))
        entries = dict.fromkeys(re.findall(r"\]\(([^):#]+)\.(?:md|ipynb)\)", rows))
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *entries, "```"])


def add_front_page(app, error):
    """A web server looks for index.html."""
    if error is None:
        shutil.copyfile(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_front_page)
