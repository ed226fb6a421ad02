"""Options that a builder made for one mode, and that a script uses in the other."""

import ipuopts
from ipuopts.rules.assembling import job_of
from ipuopts.rules.job import Context
from ipuopts.rules.run import check_job
from ipuopts.sdk.settings import Settings
from ipuopts.standin.origins import Options


def test_the_fix_for_inference_leaves_the_training_its_accumulation(write):
    options = ipuopts.build_train_options(write("seed: 1\ngradient_accumulation: 4\n"), Options())
    context = Context(Settings.of(options), by_hand=True, lines=options._origins)
    (found,) = [one for one in check_job(job_of(options._config, "inference", context)) if one.severity == "error"]
    assert (found.rule, found.line) == ("inference-with-accumulation", 2)
    assert ["build_inference_options" in str(fix) for fix in found.fixes] == [True]
