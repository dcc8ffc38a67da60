"""Reports as JUnit XML, which CI systems display."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from podbake.checks.report import Report, Status
from podbake.core.text import printable

# CI takes a skipped test for success, so a check that could not run is an error.
_TAGS = {Status.FAILED: "failure", Status.NOT_RUN: "error"}


def junit(reports: Sequence[Report]) -> bytes:
    suites = Element("testsuites", name="podbake check")
    for report in reports:
        name = printable(report.name)
        suite = SubElement(suites, "testsuite", name=name)
        for result in report.results:
            case = SubElement(suite, "testcase", classname=name, name=result.check)
            if tag := _TAGS.get(result.status):
                lines = [*(finding.message for finding in result.findings), result.hint]
                lines += [f"{each.lead}:\n{each.text}" for each in result.remedies]
                problem = SubElement(case, tag, message=printable(result.summary))
                problem.text = printable("\n".join(lines).strip())
            if result.notes:
                notes = "\n".join(f"note: {finding.message}" for finding in result.notes)
                SubElement(case, "system-out").text = printable(notes)
        for check in report.left_out:
            case = SubElement(suite, "testcase", classname=name, name=check)
            SubElement(case, "skipped", message="left out by --static")
        suite.set("tests", str(len(suite)))
        for key, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(key, str(len(suite.findall(f"testcase/{tag}"))))
    indent(suites)
    return bytes(tostring(suites, encoding="utf-8", xml_declaration=True)) + b"\n"
