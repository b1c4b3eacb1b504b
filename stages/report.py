"""Write the report, its summary and the README's picture, and print the results."""

from typing import Any

from digitlab.core.files import read_json, write_text
from digitlab.project import outputs
from digitlab.project.leftovers import name_strays
from digitlab.project.pipeline.stage import run_stage
from digitlab.reporting import report as reports
from digitlab.reporting.overview import draw_overview


def report(params: Any) -> None:
    name_strays(params, outputs.FIGURES)
    tasks = {task: read_json(outputs.results_file(task)) for task in params["tasks"]}
    of_task = {task: outputs.FIGURES / task for task in tasks}
    of_model = {name: of_task[model["task"]] / name for name, model in params["models"].items()}
    headline = of_model[params["headline"]]
    write_text(outputs.REPORT, reports.page(tasks, params, of_task, of_model))
    write_text(outputs.MARKDOWN_REPORT, reports.markdown(tasks))
    draw_overview(headline.parent, headline, outputs.OVERVIEW)
    print(reports.plain(tasks), f"The full report is {outputs.REPORT}.", sep="\n\n")


if __name__ == "__main__":
    run_stage(report)
