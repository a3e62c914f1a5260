import pytest

from bayes_basis import cli, river


def test_the_demo_shows_its_waves_and_narrows_every_range(capsys, tmp_path):
    cli.demo(max_runs=30, report=(path := tmp_path / "demo.html"))
    printed = capsys.readouterr()
    assert str(path) in printed.out and path.read_text("utf-8").count("<h3>") >= 5
    assert "Wave 2: 30 runs so far" in printed.err
    rows = {name: row for name, *row in map(str.split, printed.out.splitlines()[-6:-2])}
    for name, (low, high) in river.PRIORS.items():
        lower, _, upper, truth = rows[name][3:]
        assert float(truth) == river.TRUTH[name] and float(upper) - float(lower) < (high - low) / 2


@pytest.mark.parametrize("arguments", [[], ["fit"], ["demo", "--seed", "-1"]])
def test_bad_commands_print_the_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert "usage: bayes-basis" in capsys.readouterr().err


def test_the_demo_refuses_a_report_that_it_could_not_write(tmp_path, capsys):
    with pytest.raises(SystemExit):
        cli.main(["demo", "--report", str(tmp_path / "absent" / "demo.html")])
    assert "no folder" in capsys.readouterr().err
