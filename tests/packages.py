"""Installs the clients by the steps in their READMEs, and builds programs on them."""

import os
import shutil
import subprocess
from pathlib import Path

from launch import ROOT

# CLIENTS=go,java keeps a run to those.
CLIENTS = os.environ.get("CLIENTS", "python,node,go,java").split(",")
JACKSON = ":".join(f"/usr/share/java/jackson-{part}.jar" for part in ("core", "databind", "annotations"))


def code_in(page: str, heading: str, language: str, number: int = 1) -> str:
    """The first such block under that heading, or the one with that number."""
    section = (ROOT / page).read_text().partition(f"# {heading}\n")[2]
    return section.split(f"```{language}\n")[number].partition("```")[0]


def install(origin: Path, project: Path) -> None:
    # The last two have Go files, which must not become a part of the user's module.
    for folder in ("clients", "examples", "tests/integrations"):
        shutil.copytree(ROOT / folder, origin / folder, ignore=shutil.ignore_patterns("target", "__pycache__"))
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Clients"
    subprocess.run(commit, shell=True, cwd=origin, check=True)
    # Unless it may go online, Maven takes its plugins and Jackson from Debian's own repository.
    offline = "cp -r --symbolic-link /usr/share/maven-repo repository; flags='--offline -Djackson.version=2.x'"
    start = f"""{"flags=" if os.environ.get("MAVEN_ONLINE") else offline}
        mvn() {{ command mvn --quiet $flags -Dmaven.repo.local={project}/repository "$@"; }}
        pip() {{ command pip "$@" --no-deps --target {project}/python; }}
        go mod init shop && npm init --yes
    """
    env = {"REPOSITORY": f"file://{origin}", "TMPDIR": str(origin)}
    # The benchmark prints its table on the standard output.
    steps = (
        "exec >&2\n" + start + "".join(code_in(f"clients/{client}/README.md", "Install", "sh") for client in CLIENTS)
    )
    subprocess.run(["bash", "-euc", steps], cwd=project, env=os.environ | env, check=True)


def java_classes(project: Path) -> str:
    [jar] = project.glob("repository/idemtoken/idemtoken/*/*.jar")
    return f"{JACKSON}:{jar}"


def build(installed: Path, folder: Path, *sources: str) -> str:
    """Builds the sources against the installed packages, in the folder. Returns Java's class path."""
    for source in sources:
        shutil.copytree(ROOT / source, folder, dirs_exist_ok=True)
    for installed_part in installed.iterdir():
        (folder / installed_part.name).symlink_to(installed_part)
    if "go" in CLIENTS:
        subprocess.run(["go", "vet", "."], cwd=folder, check=True)
        subprocess.run(["go", "build", "-buildvcs=false", "-o", "go-program", "."], cwd=folder, check=True)
    if "java" not in CLIENTS:
        return ""
    classes = f"{java_classes(installed)}:{folder}"
    subprocess.run(["javac", "-cp", classes, *folder.glob("*.java")], cwd=folder, check=True)
    return classes
