/** One line of an index. docs/history.md describes the fields. */
import { escapeField, joinFields, splitFields } from './fields.js';
import { parseFileName } from './file-names.js';
import { type Entry, MAX_TIME_MS, statusOf, timeOf } from './job.js';

const HISTORY_FIELDS = 13;
const SUBDIRECTORY = /^\d{4}-\d\d-\d\d--\d{4,}\//;
const HADOOP_NAME = /^[^/\0]*?job_[^/\0]+$/;

export function formatLine({ original, stored, facts, conf = '' }: Entry): string {
  const names = `${escapeField(original)}\t${escapeField(stored)}`;
  if (!facts) {
    return `${names}\n`;
  }
  const { job, user, name, status, queue, tracker, submitMs, finishMs, timeMs, nameIsCut } = facts;
  const texts = joinFields([job, user, name, status, queue, tracker]);
  return `${names}\t${texts}\t${submitMs ?? ''}\t${finishMs ?? ''}\t${timeMs}\t${escapeField(conf)}\t${Number(nameIsCut)}\n`;
}

/** Undefined for a damaged line. The names in one that is not cannot lead out of the archive. */
export function parseLine(line: string): Entry | undefined {
  const fields = splitFields(line);
  const [original = '', stored = '', job = '', user = '', name = '', word, queue = '', tracker = ''] = fields;
  if (!isName(original) || !isName(stored.replace(SUBDIRECTORY, ''))) {
    return undefined;
  }
  if (fields.length === 2) {
    return { original, stored };
  }
  const [submit, finish, time, conf = '', cut] = fields.slice(8);
  const status = statusOf(word);
  const timeMs = Number(time);
  if (fields.length !== HISTORY_FIELDS || !status || !(timeMs >= 0 && timeMs <= MAX_TIME_MS)) {
    return undefined;
  }
  if (conf && !isName(conf)) {
    return undefined;
  }
  const submitMs = timeOf(submit);
  const finishMs = timeOf(finish);
  const nameIsCut = cut === '1';
  const facts = { job, user, name, nameIsCut, status, queue, tracker, submitMs, finishMs, timeMs };
  return { original, stored, facts, conf: conf || undefined };
}

/** Bytes that every line holds which has `value` as one of its middle fields. Other lines may hold them too. */
export function needleFor(value: string): Buffer {
  const bytes = Buffer.from(`${escapeField(value)}\t`);
  // Node seeks up to 7 bytes with memchr, and more with Boyer-Moore, which is the slower of the two below about 20.
  return bytes.length < 20 ? bytes.subarray(-7) : bytes;
}

function isName(text: string): boolean {
  return HADOOP_NAME.test(text) || parseFileName(text)?.writer === 'spark';
}
