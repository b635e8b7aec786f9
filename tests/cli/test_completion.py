import os

from tests.support import run_cli, run_subprocess


def test_models_and_recipes_are_completed(office_bundle):
    def list_completions(line):
        completion_variables = {"_IDSKIT_COMPLETE": "complete_bash", "COMP_WORDS": line}
        word_index = {"COMP_CWORD": str(line.count(" "))}
        return run_subprocess(env=os.environ | completion_variables | word_index).stdout.split()

    run_cli("models", "import", office_bundle, "--name", "office").assert_success()
    run_cli("models", "alias", "office", "live").assert_success()
    assert list_completions("idskit score --model off") == ["office", "office@1", "office@live"]
    assert list_completions("idskit train --recipe sa") == ["sae-am"]
