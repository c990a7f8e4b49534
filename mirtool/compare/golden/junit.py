"""The results as JUnit XML, which CI servers display."""

from __future__ import annotations

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from .cases import Case

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(cases: Sequence[Case]) -> str:
    totals = {
        "tests": str(len(cases)),
        "failures": str(sum(bool(case.failure) for case in cases)),
        "errors": "0",
        "skipped": str(sum(case.skipped for case in cases)),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="mirtool check")
    for case in cases:
        place = {"classname": case.path, "name": case.place, "file": case.path, "line": str(case.line)}
        element = ElementTree.SubElement(suite, "testcase", place, time=f"{case.seconds:.3f}")
        if case.failure:
            failure = ElementTree.SubElement(element, "failure", message=case.failure)
            failure.text = f"RUN: {case.command}\n{case.detail}" if case.command else case.detail
        elif case.skipped:
            ElementTree.SubElement(element, "skipped", message="this RUN line is for llc")
    ElementTree.indent(root)
    return _NOT_IN_XML.sub("?", ElementTree.tostring(root, encoding="unicode", xml_declaration=True)) + "\n"
