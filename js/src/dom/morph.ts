// Updates an element in place, so that a text selection or a mouse press in it is not lost.

/** Makes `old` look like `wanted`. Listeners are not copied, so both must have the same ones. */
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
