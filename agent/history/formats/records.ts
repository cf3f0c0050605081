/** The text records of Hadoop 0.20 and 1.x. */
import { type Claims, countOf, type Fields, statusOf, textOf, timeOf } from '../job.js';

/** Version 0 has no escapes and no closing dot. */
const SYNTAX = {
  0: { pair: / ([A-Z_]+)="(.*?)"(?= [A-Z_]+="| *$)/my, ending: / *$/my },
  1: { pair: / ([A-Z_]+)="([^"\\]*(?:\\.[^"\\]*)*)"/sy, ending: / \.\s*$/my },
};

/** Reads the complete `Job` records, the last value winning. */
export function claimsInRecords(pieces: string[], version: 0 | 1): Claims {
  const fields: Fields = {};
  for (const text of pieces) {
    for (const start of text.matchAll(/^Job(?= )/gm)) {
      Object.assign(fields, recordAt(text, start.index + 'Job'.length, version));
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

/** Undefined for a record that is cut short. */
function recordAt(text: string, offset: number, version: 0 | 1): Fields | undefined {
  const { pair, ending } = SYNTAX[version];
  const record: Fields = {};
  pair.lastIndex = offset;
  ending.lastIndex = offset;
  for (let match = pair.exec(text); match; match = pair.exec(text)) {
    const [, key = '', value = ''] = match;
    if (!key.endsWith('COUNTERS')) {
      record[key] = version === 1 ? value.replace(/\\(.)/gs, '$1') : value;
    }
    ending.lastIndex = pair.lastIndex;
  }
  return ending.test(text) ? record : undefined;
}
