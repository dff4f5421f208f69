"""One class for all the modules that differ only in numbers, which become its arguments."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ncet_dsl.export.python_source.attributes import Attributes, class_name
from ncet_dsl.export.python_source.bodies import ForwardWriter, Line
from ncet_dsl.export.python_source.layout import INDENT, WIDTH, wrapped
from ncet_dsl.export.python_source.names import Namespace, escaped, identifier, is_index
from ncet_dsl.export.python_source.scopes import Scope
from ncet_dsl.export.python_source.sequences import as_sequential
from ncet_dsl.export.python_source.sizes import ClassArguments, annotation, without_numbers
from ncet_dsl.export.python_source.syntax import Code, Expr, Listing, Member, call, template


@dataclass(frozen=True)
class Instance:
    """The code of one module, with its own numbers in it."""

    scope: Scope
    assignments: dict[str, Expr]
    signature: Expr
    lines: list[Line]

    @property
    def exprs(self) -> list[Expr]:
        return [*self.assignments.values(), *(expr for _, expr in self.lines), self.signature]

    @property
    def form(self) -> object:
        indents = tuple(indent for indent, _ in self.lines)
        return tuple(self.assignments), indents, tuple(map(without_numbers, self.exprs))


class Classes:
    """Gives every scope of a tree its constructor, and writes the classes that those need."""

    def __init__(self, root: Scope, input_names: Sequence[str], names: Namespace) -> None:
        self._names, self._input_names = names, input_names
        self._renamed: set[str] = set()
        self._classes: dict[str, tuple[list[Instance], ClassArguments]] = {}
        for level in _levels(root):
            alike: defaultdict[object, list[Instance]] = defaultdict(list)
            for scope in level:
                constructors = {key: _constructor(value) for key, value in scope.members.items()}
                scope.constructor = as_sequential(scope, constructors)
                if scope.constructor is None:
                    instance = self._instance(scope, constructors)
                    alike[instance.form].append(instance)
            for instances in alike.values():
                self._add_class(instances)

    def _instance(self, scope: Scope, constructors: Mapping[Member, Expr]) -> Instance:
        attributes, body, names = Attributes(scope, constructors), scope.body, self._names.within()
        self._renamed |= attributes.renamed
        stems = [identifier(name, "x") for name in self._input_names]
        if scope.path:
            stems = ["weight" if value in body.weights else "x" for value in body.arguments]
        arguments = list(map(names.new, stems))
        normalizations = {key for key, value in constructors.items() if "Norm" in class_name(value)}
        writer = ForwardWriter(attributes.access, attributes.items, normalizations, names)
        formals = [
            template(f"{name}: {{}}", annotation(shape))
            for name, shape in zip(arguments, body.argument_shapes, strict=True)
        ]
        results = tuple(annotation(shape, is_result=True) for shape in body.result_shapes)
        result = results[0] if len(results) == 1 else template("tuple{}", Listing(results, "[]"))
        signature = template("def {} -> {}:", call("forward", Code("self"), *formals), result)
        return Instance(scope, attributes.assignments, signature, writer.lines(body, arguments))

    def _add_class(self, instances: list[Instance]) -> None:
        first = instances[0]
        name = _class_stem(first.scope)
        if name in self._classes:  # a variant is named by what it has more
            more = [
                key for key in first.assignments if key not in self._classes[name][0][0].assignments
            ]
            name += f"With{_camel_case(more[0])}" if len(more) == 1 else ""
        name = self._names.new(
            f"{name}Block" if name in self._names and name not in self._classes else name
        )
        arguments = ClassArguments([instance.exprs for instance in instances], first.assignments)
        self._classes[name] = instances, arguments
        for position, instance in enumerate(instances):
            instance.scope.constructor = call(name, *arguments.given(position))

    def definitions(self) -> list[list[str]]:
        """The lines of each class, after those that it uses."""
        return [self._definition(name, *found) for name, found in self._classes.items()]

    def _definition(
        self, name: str, instances: list[Instance], arguments: ClassArguments
    ) -> list[str]:
        first, body = instances[0], INDENT * 2
        lines = [f"class {name}(nd.Module):"]
        if first.scope.path:
            lines += [_docstring([".".join(instance.scope.path) for instance in instances]), ""]
        count = len(first.assignments)
        *exprs, signature = arguments.generalized(count)
        if first.assignments or arguments.formals:
            is_renamed = name in self._renamed
            formals = [*arguments.formals, *["*", "name: str | None = None"] * is_renamed]
            header = call("__init__", *map(Code, ["self", *formals]))
            lines += wrapped(template("def {} -> None:", header), INDENT)
            lines.append(f"{body}super().__init__({'name=name' * is_renamed})")
            lines += [f"{body}self.{kept} = {kept}" for kept in arguments.kept]
            for attribute, expr in zip(first.assignments, exprs[:count], strict=True):
                lines += wrapped(expr, body, f"self.{attribute} = ")
            lines.append("")
        lines += wrapped(signature, INDENT)
        for (indent, _), expr in zip(first.lines, exprs[count:], strict=True):
            lines += wrapped(expr, body + indent)
        return lines


def _constructor(member: Expr | Scope) -> Expr:
    constructor = member.constructor if isinstance(member, Scope) else member
    assert constructor is not None
    return constructor


def _levels(root: Scope) -> list[list[Scope]]:
    """The scopes by their height in the tree, from the leaves up."""
    levels: defaultdict[int, list[Scope]] = defaultdict(list)

    def height(scope: Scope) -> int:
        found = 1 + max(map(height, scope.children), default=-1)
        levels[found].append(scope)
        return found

    return [levels[k] for k in range(height(root) + 1)]


def _camel_case(text: str) -> str:
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))


def _class_stem(scope: Scope) -> str:
    """`Encoder` for `encoder`, `Head` for `heads.0`, and `Block` for `layer1.0`."""
    if not scope.path:
        return "Network"
    if not scope.members and is_index(scope.path[-1]):
        return "Step"
    words = [part for part in scope.path if not is_index(part)]
    stem = _camel_case(re.sub(r"[\d_]+$", "", words[-1]) if words else "")[:30]
    if is_index(scope.path[-1]):
        stem = stem[:-1] if stem.endswith("s") else ""
    return (
        stem
        if stem[:1].isalpha() and len(stem) > 1 and stem not in ("None", "True", "False")
        else "Block"
    )


def _docstring(paths: list[str]) -> str:
    for count in range(len(paths), -1, -1):
        shown = [*map(escaped, paths[:count])]
        shown += [f"{len(paths) - count} more"] if count < len(paths) else []
        listed = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
        if len(line := f'{INDENT}"""Used as {listed}."""') <= WIDTH or count == 1:
            break
    return line
