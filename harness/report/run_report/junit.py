"""`junit.xml`. It fails exactly when the run did."""

import re
from xml.etree import ElementTree

from .digest import Digest

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(digest: Digest) -> str:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="gradsift")
    if summary := digest.summary:
        suite.set("time", str(summary.search_seconds))
        run = ElementTree.SubElement(suite, "testcase", classname="gradsift", name="programs are checked")
        if doubts := summary.doubts + ([] if summary.finished else ["the run did not finish"]):
            ElementTree.SubElement(run, "error", message="; ".join(doubts))
    for group, entries in digest.groups.items():
        for entry in entries:
            finding = entry.finding
            name, classname = f"{finding.id}: {finding.title}", f"gradsift.{finding.stage or 'unlocated'}"
            case = ElementTree.SubElement(suite, "testcase", classname=classname, name=name)
            if group == "new":
                failure = ElementTree.SubElement(case, "failure", message=finding.title, type=finding.kind)
                failure.text = f"{entry.link}\n\n{entry.repro}"
            elif finding.state != "fixed":
                ElementTree.SubElement(case, "skipped", message=f"{digest.headings[group]}: {entry.link}")
    for total, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(total, str(len(list(suite.iter(tag)))))
    ElementTree.indent(suites)
    return _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(suites, "unicode", xml_declaration=True)) + "\n"
