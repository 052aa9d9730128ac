"""The morning report of a folder: a page, a JUnit file and a Markdown summary."""

from ...store.files import write_atomically
from ...store.folder import Folder


def write_reports(folder: Folder) -> None:
    from .digest import Digest
    from .junit import junit
    from .pages import html, markdown

    digest = Digest(folder)
    for name, text in {"report.html": html(digest), "junit.xml": junit(digest), "summary.md": markdown(digest)}.items():
        write_atomically(folder.path / name, text.encode(errors="replace"))
