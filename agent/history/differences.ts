/** Says how an index differs from what it should say. */
import { count } from '../text/format.js';
import { formatLine } from './index-line.js';
import type { Entry } from './job.js';

export function differences(listed: Entry[], expected: Entry[]): string | undefined {
  const has = linesOf(listed);
  const wants = linesOf(expected);
  const absent = [...has.keys()].filter((name) => !wants.has(name));
  const unlisted = [...wants.keys()].filter((name) => !has.has(name));
  const wrong = [...has.keys()].filter((name) => wants.has(name) && wants.get(name) !== has.get(name));
  const phrases = [
    phrase('lists', absent, ' not on disk'),
    phrase('leaves out', unlisted),
    phrase('is wrong about', wrong),
    has.size < listed.length ? 'lists a file twice' : undefined,
  ];
  return phrases.filter(Boolean).join('; ') || undefined;
}

function linesOf(entries: Entry[]): Map<string, string> {
  return new Map(entries.map((entry) => [entry.stored, formatLine(entry)]));
}

function phrase(verb: string, names: string[], note = ''): string | undefined {
  const [first] = names;
  const more = names.length > 1 ? ', …' : '';
  return first && `${verb} ${count(names.length, 'file')}${note} (${first}${more})`;
}
