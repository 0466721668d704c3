"""Works out, from a server's command line, which files and folders its code comes from.

An interpreter's or a launcher's arguments count as code up to the program that it starts. That
program's own arguments count as data, unless they look like a script.
"""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from supervisor.startup import launchers

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_SCRIPT_NAME = re.compile(
    r"[^\s'\"`=,:;()]+\.(?:py[cwz]?|[cm]?[jt]sx?|(?:ba|z)?sh|rb|pl|php|lua|jar|dll|so|wasm|whl)"
    r"(?![\w./-])"
)
_SHELL_KEYWORDS = {"!", "{", "}", "if", "then", "else", "elif", "while", "until", "do"}
_MOST_NESTING = 20  # A script may name itself as its interpreter.


@dataclass(frozen=True)
class _Context:
    """The folder and the environment in which a command runs."""

    folder: Path
    env: Mapping[str, str]
    nesting: int = 0

    def path(self, word: str) -> Path:
        return self.folder / re.sub(r"^(?:\w+\+)?file:(?://)?", "", word)

    def paths(self, value: str) -> list[Path]:
        """The paths in an option's or a variable's value, which may be a list of them."""
        parts = re.split(r"[:,=]", value.replace("file://", ""))
        return [self.path(word) for word in (value, *parts)]

    def with_variable(self, name: str, value: str) -> "_Context":
        return replace(self, env={**self.env, name: value})


def code_paths(command: Sequence[str], folder: Path, env: Mapping[str, str]) -> set[Path]:
    """Whoever can write or create one of these paths chooses the code that `command` runs."""
    paths = {folder, *_command(command, _Context(folder, env))}
    return {path for path in paths if path != Path(os.devnull)}


def _command(words: Sequence[str], context: _Context) -> Iterator[Path]:
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        words, context = words[1:], context.with_variable(*assignment.groups())
    if not words or context.nesting > _MOST_NESTING:
        return
    context = replace(context, nesting=context.nesting + 1)
    program, *arguments = words
    yield from _environment(context)
    yield from _program(program, context)
    yield from _script_names(words, context)
    name = launchers.name_of(program)
    if name in launchers.INTERPRETERS:
        yield from _interpreter(name, arguments, context)
    elif name in launchers.RUNNERS:
        yield from _runner(name, arguments, context)
    else:
        yield from _unknown_program(arguments, context)


def _environment(context: _Context) -> Iterator[Path]:
    for name, value in context.env.items():
        if name in launchers.PATH_VARIABLES:
            yield from context.paths(value)
        if name in launchers.OPTION_VARIABLES:
            for word in _split(value):
                yield from context.paths(word) if word[:1] != "-" else _attached(word, context)


def _program(word: str, context: _Context) -> Iterator[Path]:
    """A program's file, and the interpreter that its first line names."""
    folders = [""] if "/" in word else context.env.get("PATH", "").split(os.pathsep)
    for path in (context.path(folder) / word for folder in folders):
        yield path
        if os.path.isfile(path):
            if interpreter := _shebang(path):
                yield from _script(path)
                yield from _command([*interpreter, str(path)], context)
            return


def _shebang(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            line = file.readline(512)
    except OSError:
        return []
    return os.fsdecode(line[2:]).split() if line.startswith(b"#!") and b"\0" not in line else []


def _script(path: Path) -> Iterator[Path]:
    """A script and the folder that it imports from, or a folder that is run and its files."""
    yield path
    if os.path.isdir(path):
        yield from (entry for entry in path.iterdir() if not os.path.isdir(entry))
    else:
        yield from (path.parent, Path(os.path.realpath(path)).parent)


def _script_names(words: Sequence[str], context: _Context) -> Iterator[Path]:
    for word in words:
        whole = word.partition("=")[2] if word.startswith("-") else word
        names = _SCRIPT_NAME.findall(word)
        for name in (*names, *([whole] if names and whole.endswith(names[-1]) else [])):
            if not os.path.isdir(path := context.path(name)):  # A project may be named three.js.
                yield path


def _interpreter(name: str, arguments: list[str], context: _Context) -> Iterator[Path]:
    options = launchers.INTERPRETERS[name]
    while arguments:
        word, *arguments = arguments
        if name == "sh" and re.fullmatch(r"-[a-z]*c[a-z]*", word) and arguments:
            yield from _shell(arguments[0], arguments[1:], context)
            return
        if name == "python" and (found := re.fullmatch(r"-[BEIOPSbdqsuv]*([cm])(.*)", word)):
            yield context.folder  # Modules are looked for there first.
            if found[1] == "m" and (module := found[2] or "".join(arguments[:1])):
                yield from _module(module, context)
            return
        if word in options.inline_code:
            yield context.folder
            return
        if word in options.with_value and arguments:
            yield from context.paths(arguments.pop(0))
        elif word.startswith("-"):
            yield from _attached(word, context)
        else:
            yield from _script(path := context.path(word))
            # A word that names nothing may be a subcommand, or an unknown option's value.
            if os.path.exists(path) or os.path.exists(f"{path}.js") or ":" in word:
                return


def _module(module: str, context: _Context) -> Iterator[Path]:
    for root in (context.folder, *context.paths(context.env.get("PYTHONPATH", ""))):
        for part in module.split("."):
            root /= part
            yield from (root, Path(f"{root}.py"), root / "__init__.py", root / "__main__.py")


def _runner(name: str, arguments: list[str], context: _Context) -> Iterator[Path]:
    options = launchers.RUNNERS[name]
    while arguments and (arguments[0].startswith("-") or options.skips(arguments[0])):
        word, *arguments = arguments
        option, _, value = word.partition("=")
        if option in options.with_value and not value and arguments:
            value = arguments.pop(0)
        if option in options.inline_code:
            yield from _shell(" ".join([value, *map(shlex.quote, arguments)]), [], context)
            return
        if option in options.change_folder:
            context = replace(context, folder=context.path(value))
        elif options.reads_project:
            yield from context.paths(value) if value else _attached(word, context)
    if options.reads_project:
        yield from (context.folder / entry for entry in launchers.PROJECT_FILES)
        for word in arguments[:1]:
            yield from _script(context.path(word))
            yield from _module(word, context) if name == "uv" and "/" not in word else ()
    yield from _command(arguments, context)


def _unknown_program(arguments: list[str], context: _Context) -> Iterator[Path]:
    """It may be an interpreter or a wrapper that is on none of our lists."""
    operands = [word for word in arguments if not word.startswith("-")]
    if operands and os.path.isfile(path := context.path(operands[0])):
        yield path
    for at, word in enumerate(arguments):
        path, name = context.path(word), launchers.name_of(word)
        is_executable = os.path.isfile(path) and os.access(path, os.X_OK)
        if is_executable or ("/" not in word and name in launchers.INTERPRETERS):
            yield from _command(arguments[at:], context)
            return


def _attached(option: str, context: _Context) -> list[Path]:
    """The paths in an option such as `--require=FILE`, `-IFOLDER` or `-javaagent:FILE`."""
    if option.startswith(launchers.DATA_OPTIONS):
        return []
    found = re.fullmatch(r"-[\w-]+[=:](.+)|-\w(.+)", option, re.DOTALL)
    return context.paths(found[1] or found[2]) if found else []


def _shell(script: str, parameters: list[str], context: _Context) -> Iterator[Path]:
    for number, value in enumerate(parameters):
        context = context.with_variable(str(number), value)
    for written in _simple_commands(script):
        words = [word for each in written for word in _expand(each, parameters, context.env)]
        if words[:1] == ["cd"]:
            context = replace(context, folder=context.path(words[-1]))
        elif words[:1] in (["."], ["source"]):
            yield from map(context.path, words[1:2])
        elif words[:1] == ["export"] or all(map(_ASSIGNMENT.fullmatch, words)):
            for assignment in filter(None, map(_ASSIGNMENT.fullmatch, words)):
                context = context.with_variable(*assignment.groups())
        else:
            yield from _command(words, context)


def _simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command in a shell script. A file that is read by `<` is one of them."""
    words: list[str] = []
    tokens = iter(_split(script))
    for token in tokens:
        if token and not token.strip("&>"):
            if ">" in token:
                next(tokens, None)
                continue
        elif token == "<" or (not words and token in _SHELL_KEYWORDS):
            continue
        if token and not token.strip(";&|()`\n"):
            yield words
            words = []
        else:
            words.append(token)
    yield words


def _split(text: str) -> list[str]:
    lexer = shlex.shlex(text.replace("\\\n", ""), posix=True, punctuation_chars=";&|()<>`\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        return list(lexer)
    except ValueError:  # A quote is not closed.
        return text.split()


def _expand(word: str, parameters: list[str], env: Mapping[str, str]) -> list[str]:
    if word in ("$@", "$*"):
        return parameters[1:]
    word = re.sub(r"^~(?=/|$)", "${HOME}", word)
    return [_VARIABLE.sub(lambda found: env.get(found[1] or found[2], ""), word)]
