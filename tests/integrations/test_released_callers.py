"""The programs in released_callers were written for the first release. They must keep working, unchanged."""

import subprocess

from callers import API_KEY, build, service_with_a_key


def test_they_work_with_the_files_under_examples_clients(tmp_path):
    commands = build(tmp_path, "tests/integrations/released_callers", "examples/clients")
    with service_with_a_key(tmp_path) as service:

        def run(language, *arguments):
            command = [*commands[language], service, API_KEY, *arguments]
            return subprocess.check_output(command, text=True, timeout=120).splitlines()

        for language in commands:
            [token] = run(language, "issue")
            assert run(language, "token", token, "fail") == ["no effect"]
            assert run(language, "token", token, "succeed") == ["worked", "ran 1001"]
            assert run(language, "token", token, "succeed") == ["replayed 1001"]
            assert run(language, "key", language, "crash") == ["worked", "crashed"]
            assert run(language, "key", language, "succeed") == ["refused already_granted"]
