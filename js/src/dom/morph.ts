// Brings an element up to date in place, so that a selection or a press in it lasts.

/** Listeners stay as they are, so the two must do the same. */
export function morph(old: Element, wanted: Element): void {
  for (const { name } of [...old.attributes])
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [before, after] = [[...old.childNodes], [...wanted.childNodes]];
  after.forEach((node, index) => {
    const own = before[index];
    if (!own) old.append(node);
    else if (!isAlike(own, node)) own.replaceWith(node);
    else if (own instanceof Element) morph(own, node as Element);
    else if (own.nodeValue !== node.nodeValue) own.nodeValue = node.nodeValue;
  });
  for (const surplus of before.slice(after.length)) surplus.remove();
}

function isAlike(one: Node, other: Node): boolean {
  const isButton = one instanceof HTMLButtonElement && other instanceof HTMLButtonElement;
  return isButton ? one.className === other.className : one.nodeName === other.nodeName;
}
