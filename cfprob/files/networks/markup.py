"""The two XML formats: XMLBIF, and GeNIe's XDSL."""

from xml.etree import ElementTree

from cfprob.errors import ModelError
from cfprob.files.networks.tables import Network, probabilities_in

__all__ = ["read_markup"]


def read_markup(content: bytes) -> Network:
    """The network in either format, as the root element says."""
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise ModelError(f"this is not readable XML ({error})") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag == "bif":
        return _read_xmlbif(root)
    if root.tag == "smile":
        return _read_xdsl(root)
    raise ModelError(f"the root element is <{root.tag}>, and not XMLBIF's <BIF> or XDSL's <smile>")


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _texts(element: ElementTree.Element, *tags: str) -> list[str]:
    return [(child.text or "").strip() for child in element if child.tag in tags]


def _read_xmlbif(root: ElementTree.Element) -> Network:
    if len(root.findall("network")) > 1:
        raise ModelError("the file holds several networks; save each by itself")
    network = Network()
    for variable in root.iter("variable"):
        name, kind = _text(variable, "name"), variable.get("TYPE", variable.get("type", "nature"))
        if kind.lower() not in ("nature", "chance"):
            raise ModelError(f"{name!r} is a {kind} node; only discrete chance nodes can be read")
        network.add_variable(name, _texts(variable, "outcome"))
    for definition in root.iter("definition"):
        name = _text(definition, "for")
        network.add_table(name, _texts(definition, "given"), probabilities_in(_text(definition, "table"), name))
    return network


def _read_xdsl(root: ElementTree.Element) -> Network:
    if root.find("dynamic") is not None:
        raise ModelError("this is a dynamic network; unroll it in GeNIe and save the result")
    network, nodes = Network(), root.findall("nodes/*")
    for node in nodes:
        name = node.get("id", "")
        if node.tag not in ("cpt", "deterministic"):
            raise ModelError(f"{name!r} is a node of type <{node.tag}>; only <cpt> and <deterministic> can be read")
        network.add_variable(name, (state.get("id", "") for state in node.findall("state")))
    for name, node in zip(network.states, nodes, strict=True):
        parents = _text(node, "parents").split()
        network.shape(name, parents)
        if node.tag == "cpt":
            cells = probabilities_in(_text(node, "probabilities"), name)
        else:
            results = _text(node, "resultingstates").split()
            cells = [float(state == result) for result in results for state in network.states[name]]
        network.add_table(name, parents, cells)
    return network
