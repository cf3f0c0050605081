/** Any texts as one line, with tabs between them. Indexes and sorted lists are made of such lines. */

const UNSAFE = /[\\\p{Cc}\p{Cs}\u2028-\u202e\u2066-\u2069]/gu;
/** Anything but printable ASCII, and the backslash. Few fields have one, and looking costs far less than replacing. */
const UNUSUAL = /[^ -[\]-~]/;

export function joinFields(fields: string[]): string {
  return fields.map(escapeField).join('\t');
}

export function splitFields(line: string): string[] {
  const fields = line.split('\t');
  return line.includes('\\') ? fields.map(unescapeField) : fields;
}

export function escapeField(text: string): string {
  if (!UNUSUAL.test(text)) {
    return text;
  }
  return text.replace(UNSAFE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

function unescapeField(text: string): string {
  return text.replace(/\\u([\da-f]{4})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
}
