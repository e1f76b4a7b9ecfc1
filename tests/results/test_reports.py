import re

import numpy as np

from twinloop.results.figures import new_figure
from twinloop.results.reports import Report

MARKUP = '<script>"µ"</script>'


def test_a_report_escapes_all_text_and_fetches_nothing(tmp_path):
    report = Report(MARKUP).heading(MARKUP).text(MARKUP).warning(MARKUP).facts({MARKUP: MARKUP})
    report.table([MARKUP, "rms"], [[MARKUP, np.float64(1 / 3)]]).figure(new_figure()[0], MARKUP)
    page = report.save(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("&lt;script&gt;&quot;µ&quot;") == 11
    assert '<td class="number">0.333333</td>' in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]
