import pytest

from cfprob.errors import DataError, ModelError, TooLarge
from cfprob.files.model_files import MAX_FILE_BYTES
from cfprob.fitting.learn import fit
from cfprob.model.domains import Domain
from cfprob.model.scm import SCM
from cfprob.storage import load, save

TEXT = "plan in {basic, pro}\nplan -> `größe x`\nu ~ Normal(0, 1)\ny = u + (plan == 'pro')\n"
MODEL = SCM.parse(TEXT)


def test_a_saved_model_has_its_version_and_opens_again(tmp_path):
    save(MODEL, str(tmp_path / "m.scm"))
    assert (tmp_path / "m.scm").read_text(encoding="utf-8").startswith("# cfprob model format 1\n")
    assert load(str(tmp_path / "m.scm")).statements == MODEL.statements


@pytest.mark.parametrize("first_line", ["", "# cfprob model format 1\r\n", "\ufeff# my model\r\n"])
def test_format_1_opens_with_or_without_its_line(tmp_path, first_line):
    (tmp_path / "m.SCM").write_bytes((first_line + TEXT).encode())
    assert load(tmp_path / "m.SCM").statements == MODEL.statements


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "m.scm").write_text("# cfprob model format 2\nx -> y")
    with pytest.raises(ModelError, match="format 2.*upgrade"):
        load(tmp_path / "m.scm")


def test_domains_that_came_from_data_are_kept(tmp_path):
    save(SCM.parse("x -> y").changed(observed_domains={"x": Domain.of(["a", "b", "c"])}), tmp_path / "m.scm")
    assert load(tmp_path / "m.scm").variables["x"].domain.labels == ("a", "b", "c")


def test_a_mechanism_that_text_cannot_state_is_not_dropped(tmp_path):
    attached = SCM([], mechanisms={"u": MODEL.variables["u"].mechanism})
    with pytest.raises(ModelError, match="mechanism of 'u'"):
        save(attached, tmp_path / "m.scm")
    assert not list(tmp_path.iterdir())


def test_mistakes_name_their_cause(tmp_path):
    (tmp_path / "m.scm").write_text("x -> y\ny = = 2")
    with pytest.raises(ModelError, match="m.scm: line 2"):
        load(tmp_path / "m.scm")
    with pytest.raises(ModelError, match="no such file; did you mean 'm.scm'"):
        load(tmp_path / "n.scm")
    with pytest.raises(ModelError, match="SCM.parse"):
        load(TEXT)
    with pytest.raises(ModelError, match="read and not written"):
        save(MODEL, tmp_path / "m.bif")
    with pytest.raises(DataError, match="cannot write"):
        save(MODEL, tmp_path / "absent" / "m.scm")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "m.bif").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(TooLarge):
        load(tmp_path / "m.bif")


def test_a_fitted_model_is_kept_whole_under_any_other_suffix(tmp_path):
    rows = SCM.parse("x ~ Bernoulli(0.5)\ny ~ Bernoulli(0.2 + 0.6 * x)").sample(200)
    fitted = fit(SCM.parse("x -> y"), rows)
    save(fitted, tmp_path / "m.anything")
    assert load(tmp_path / "m.anything").sample(50).equals(fitted.sample(50))
    with pytest.raises(ModelError, match="another suffix"):
        save(fitted, tmp_path / "m.scm")
