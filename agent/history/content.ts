/** Reads what a history file says about the job as a whole. The content is untrusted, and may be of any size. */
import { gunzipSync } from 'node:zlib';
import type { File } from '../linux/file.js';
import { type Claims, countOf, statusOf, timeOf } from './job.js';

/** A job's own records come first and last. Between them are its tasks', which can run to gigabytes. */
const HEAD_BYTES = 256 * 1024;
const TAIL_BYTES = 1024 * 1024;
const MAX_UNZIPPED_BYTES = 64 * 2 ** 20;
const MAX_TEXT_CHARACTERS = 1024;

type Fields = Record<string, unknown>;

/** Nothing for a file that is empty, garbled or binary Avro. */
export function claimsInContent(file: File): Claims {
  const pieces = readEnds(file);
  const head = pieces[0] ?? '';
  if (head.startsWith('Avro-Json')) {
    return claimsInEvents(pieces);
  }
  if (head.startsWith('Meta ')) {
    return claimsInRecords(pieces, true);
  }
  return head.startsWith('Job') ? claimsInRecords(pieces, false) : {};
}

function readEnds(file: File): string[] {
  const { lengthBytes } = file.stat;
  const ends = (length: number, read: (start: number, end: number) => Buffer): string[] =>
    (length <= HEAD_BYTES + TAIL_BYTES
      ? [read(0, length)]
      : [read(0, HEAD_BYTES), read(length - TAIL_BYTES, length)]
    ).map((bytes) => bytes.toString());
  const pieces = ends(lengthBytes, (start, end) => file.read({ start, end }));
  // By its magic number: a job's name may end in ".gz" too.
  if (!pieces[0]?.startsWith('\x1f\ufffd\x08') || lengthBytes > MAX_UNZIPPED_BYTES) {
    return pieces;
  }
  const zipped = file.read({ start: 0, end: lengthBytes });
  try {
    const bytes = gunzipSync(zipped, { maxOutputLength: MAX_UNZIPPED_BYTES });
    return ends(bytes.length, (start, end) => bytes.subarray(start, end));
  } catch {
    return [];
  }
}

/** MRv1: complete `Job` records, the last value winning. Version 0 has no escapes and no closing dot. */
function claimsInRecords(pieces: string[], isEscaped: boolean): Claims {
  const pair = isEscaped ? / ([A-Z_]+)="([^"\\]*(?:\\.[^"\\]*)*)"/sy : / ([A-Z_]+)="(.*?)"(?= [A-Z_]+="| *$)/my;
  const ending = isEscaped ? / \.\s*$/my : / *$/my;
  const fields: Fields = {};
  for (const text of pieces) {
    for (const start of text.matchAll(/^Job(?= )/gm)) {
      const record: Fields = {};
      pair.lastIndex = ending.lastIndex = start.index + 'Job'.length;
      for (let match = pair.exec(text); match; match = pair.exec(text)) {
        const [, key = '', value = ''] = match;
        if (!key.endsWith('COUNTERS')) {
          record[key] = isEscaped ? value.replace(/\\(.)/gs, '$1') : value;
        }
        ending.lastIndex = pair.lastIndex;
      }
      if (ending.test(text)) {
        Object.assign(fields, record);
      }
    }
  }
  return {
    user: textOf(fields.USER),
    name: textOf(fields.JOBNAME),
    queue: textOf(fields.JOB_QUEUE),
    status: fields.FINISH_TIME === undefined ? undefined : statusOf(fields.JOB_STATUS),
    submitMs: timeOf(fields.SUBMIT_TIME),
    launchMs: timeOf(fields.LAUNCH_TIME),
    finishMs: timeOf(fields.FINISH_TIME),
    totalMaps: countOf(fields.TOTAL_MAPS),
    totalReduces: countOf(fields.TOTAL_REDUCES),
    finishedMaps: countOf(fields.FINISHED_MAPS),
    finishedReduces: countOf(fields.FINISHED_REDUCES),
    failedMaps: countOf(fields.FAILED_MAPS),
    failedReduces: countOf(fields.FAILED_REDUCES),
  };
}

/** `.jhist` as JSON: one event a line, the last value winning. */
function claimsInEvents(pieces: string[]): Claims {
  const fields: Fields = {};
  let status: Claims['status'];
  for (const text of pieces) {
    for (const [line, type] of text.matchAll(/(?<=\n) *\{\s*"type"\s*:\s*"JOB_(\w+)"[^\n]*/g)) {
      const event = parseEvent(line);
      if (!event) {
        continue;
      }
      Object.assign(fields, event);
      if (type === 'FINISHED') {
        status = 'SUCCEEDED';
      } else if ('finishTime' in event) {
        status = statusOf(event.jobStatus) ?? statusOf(type);
      }
    }
  }
  return {
    user: textOf(fields.userName),
    name: textOf(fields.jobName),
    queue: textOf(fields.jobQueueName),
    status,
    submitMs: timeOf(fields.submitTime),
    launchMs: timeOf(fields.launchTime),
    finishMs: timeOf(fields.finishTime),
    totalMaps: countOf(fields.totalMaps),
    totalReduces: countOf(fields.totalReduces),
    finishedMaps: countOf(fields.finishedMaps),
    finishedReduces: countOf(fields.finishedReduces),
    failedMaps: countOf(fields.failedMaps),
    failedReduces: countOf(fields.failedReduces),
  };
}

/** Undefined for a line that is cut short or is no event. */
function parseEvent(line: string): Fields | undefined {
  try {
    const [record] = Object.values((JSON.parse(line) as { event: Fields }).event);
    return typeof record === 'object' && record !== null ? (record as Fields) : undefined;
  } catch {
    return undefined;
  }
}

/** A copy, because a slice of a string would keep the whole file's text in memory. */
function textOf(value: unknown): string | undefined {
  return typeof value === 'string' ? Buffer.from(value.slice(0, MAX_TEXT_CHARACTERS)).toString() : undefined;
}
