from mendelax.report.page import Chart
from mendelax.report.style import canvas


def report_figures(fit):
    caption = f"The strength is {fit.statistic('strength'):.2f}."
    return [Chart("strength", "Strength", caption, lambda: canvas()[0])]
