// Splits labels into words, also inside `a_name/with.parts`, for cutting and wrapping.

/** Each word with the separators after it. `0.5` and `1e-07` are each one word. */
export function wordsOf(text: string): string[] {
  return text.split(/(?<=[\s/_(]|[.-](?!\d))(?![\s/_])/);
}

/** The text as nodes that a browser wraps between words. By itself it only wraps at spaces. */
export function breakable(text: string): (string | Node)[] {
  return wordsOf(text).flatMap((word) =>
    /[/_.(]$/.test(word) ? [word, document.createElement("wbr")] : word,
  );
}
