from cfprob.episodes import Ledger, pipeline


def test_reading_its_inputs_changes_neither_an_episode_nor_its_stored_form(tmp_path):
    @pipeline(Ledger(tmp_path / "runs.db"))
    def total(words, repeats=1):
        return len(words) * repeats

    episode = total.record(["a telltale word"])
    before = episode.to_json()
    assert episode.inputs == {"words": ["a telltale word"]}
    assert episode.to_json() == before
    assert "telltale" not in before
