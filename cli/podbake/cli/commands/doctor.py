"""podbake doctor"""

from dataclasses import asdict, replace

import typer

from podbake.cli.console import AsJson, new_app, print_json

app = new_app()


@app.command()
def doctor(as_json: AsJson = False) -> None:
    """Report on GPUs, drivers, venvs, the compiler and weights, with a fix for each fault."""
    from podbake.runtime.doctor import diagnose
    from podbake.runtime.settings import load_settings
    from podbake.runtime.settings.loading import local_caveat

    settings = load_settings()
    findings = [
        replace(finding, fix=finding.fix + local_caveat(finding.fix, settings.data))
        for finding in diagnose(settings)
    ]
    faults = sum(finding.level == "fault" for finding in findings)
    if as_json:
        print_json({"ok": not faults, "findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            level = "FAULT" if finding.level == "fault" else finding.level
            print(f"{level:7}{finding.topic:11}{finding.message}")
            if finding.fix:
                print(f"{'':18}{finding.fix}")
        print(f"\n{faults or 'No'} fault{'' if faults == 1 else 's'}.")
    raise typer.Exit(1 if faults else 0)
