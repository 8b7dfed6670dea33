import gymnasium
import pytest

import metabench as mb


@pytest.mark.parametrize(
    ("keyword", "ours"),
    [("env_name", "family="), ("meta_batch_size", "num_envs="), ("use_one_hot", "one_hot")],
)
def test_a_keyword_of_metaworlds_ids_is_answered_with_ours(keyword, ours):
    with pytest.raises(mb.ConfigError, match=f"{keyword}= is a keyword of Meta-World.*{ours}"):
        gymnasium.make_vec("metabench/ML1-train", **{keyword: 1})
