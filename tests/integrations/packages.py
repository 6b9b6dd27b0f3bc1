"""Installs the clients by the steps in the docs, and builds programs on them."""

import os
import shutil
import subprocess

from launch import ROOT

JACKSON = ":".join(f"/usr/share/java/jackson-{part}.jar" for part in ("core", "databind", "annotations"))


def code_in(page, heading, language):
    """The first such block under that heading."""
    section = (ROOT / page).read_text().partition(f"# {heading}\n")[2]
    return section.split(f"```{language}\n")[1].partition("```")[0]


def install(origin, project):
    shutil.copytree(ROOT / "clients", origin / "clients", ignore=shutil.ignore_patterns("target", "__pycache__"))
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm Clients"
    subprocess.run(commit, shell=True, cwd=origin, check=True)
    # Unless it may go online, Maven takes its plugins and Jackson from Debian's own repository.
    offline = "cp -r --symbolic-link /usr/share/maven-repo repository; flags='--offline -Djackson.version=2.x'"
    start = f"""{"flags=" if os.environ.get("MAVEN_ONLINE") else offline}
        mvn() {{ command mvn --quiet $flags -Dmaven.repo.local={project}/repository "$@"; }}
        pip() {{ command pip "$@" --no-deps --target {project}/python; }}
        go mod init shop && npm init --yes
    """
    env = {"REPOSITORY": f"file://{origin}"}
    steps = start + code_in("docs/guide.md", "Install", "sh")
    subprocess.run(["bash", "-euc", steps], cwd=project, env=os.environ | env, check=True)


def java_classes(project):
    [jar] = project.glob("repository/idemtoken/idemtoken/*/*.jar")
    return f"{JACKSON}:{jar}"


def build(installed, folder, *sources):
    """Builds the sources against the installed packages, in the folder. Returns Java's class path."""
    for source in sources:
        shutil.copytree(ROOT / source, folder, dirs_exist_ok=True)
    for name in ("node_modules", "idemtoken", "go.mod"):
        (folder / name).symlink_to(installed / name)
    classes = f"{java_classes(installed)}:{folder}"
    for command in (
        ["go", "vet", "."],
        ["go", "build", "-buildvcs=false", "-o", "go-program", "."],
        ["javac", "-cp", classes, *folder.glob("*.java")],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return classes
