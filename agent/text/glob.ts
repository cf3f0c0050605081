/**
 * Whether all of `text` matches `glob`, where `*` is any run of characters and `?` is any one.
 * Not a regular expression: the text is a task's to choose, and backtracking over it could stall the guard.
 */
export function matchesGlob(glob: string, text: string): boolean {
  let inGlob = 0;
  let inText = 0;
  let lastStar = -1;
  let starEnd = 0;
  while (inText < text.length) {
    const wanted = glob[inGlob];
    if (wanted === '*') {
      lastStar = inGlob++;
      starEnd = inText;
    } else if (wanted === '?' || wanted === text[inText]) {
      inText += wanted === '?' && (text.codePointAt(inText) ?? 0) > 0xffff ? 2 : 1;
      inGlob++;
    } else if (lastStar >= 0) {
      inGlob = lastStar + 1;
      inText = ++starEnd;
    } else {
      return false;
    }
  }
  while (glob[inGlob] === '*') {
    inGlob++;
  }
  return inGlob === glob.length;
}
