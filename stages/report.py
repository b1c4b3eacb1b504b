"""Write the report, its summary and the README's picture, and print the results."""

import shutil
from typing import Any

from digitlab.core.files import read_json, write_text
from digitlab.project import outputs
from digitlab.project.pipeline.stage import run_stage
from digitlab.reporting import report as reports
from digitlab.reporting.overview import draw_overview


def report(params: Any) -> None:
    for folder in list(outputs.FIGURES.glob("*/")):  # before DVC hashes their parent
        if folder.name not in params["tasks"]:
            shutil.rmtree(folder)
    tasks = {task: read_json(outputs.results_file(task)) for task in params["tasks"]}
    headline = params["headline"]
    write_text(outputs.REPORT, reports.html(tasks, params, outputs.FIGURES))
    write_text(outputs.MARKDOWN_REPORT, reports.markdown(tasks))
    draw_overview(outputs.FIGURES / params["models"][headline]["task"], headline, outputs.OVERVIEW)
    print(reports.plain(tasks), f"The full report is {outputs.REPORT}.", sep="\n\n")


if __name__ == "__main__":
    run_stage(report)
