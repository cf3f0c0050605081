import { StringDecoder } from 'node:string_decoder';
import { type JobSummary, openArchived, summarizeJob, type TaskCounts } from '../../history/summary.js';
import type { HistorySettings } from '../../model/config.js';
import { formatDuration, printable } from '../../policy/wording.js';
import { type CommonOptions, formatTime, printJson, printTable } from '../output.js';
import { loadSettings } from './settings.js';
import { drained } from './streams.js';

interface Options extends CommonOptions {
  tracker?: string;
  raw?: boolean;
  conf?: boolean;
}

const CHUNK_BYTES = 256 * 1024;

export async function show(job: string, options: Options): Promise<void> {
  const settings = loadSettings(options);
  const summary = await summarizeJob(settings, job, options.tracker);
  if (!summary) throw new Error(`${job} is not in the archive ${settings.done}`);
  if (options.raw) await printFile(settings, summary.path);
  else if (options.conf) {
    if (!summary.confPath) throw new Error(`${job} was archived without a configuration file`);
    await printFile(settings, summary.confPath);
  } else if (options.json) printJson(summary);
  else printSummary(summary);
}

function printSummary(summary: JobSummary): void {
  const { submitTime, launchTime, finishTime } = summary;
  const time = (iso: string | null): string | null => iso && formatTime(Date.parse(iso));
  const rows: [string, string | null][] = [
    ['Job', summary.job],
    ['Name', summary.name],
    ['User', summary.user],
    ['Status', summary.status],
    ['Queue', summary.queue],
    ['Tracker', summary.tracker],
    ['Submitted', time(submitTime)],
    ['Launched', time(launchTime)],
    ['Finished', time(finishTime)],
    ['Ran for', launchTime && finishTime && formatDuration(Date.parse(finishTime) - Date.parse(launchTime))],
    ['Maps', describeCounts(summary.maps)],
    ['Reduces', describeCounts(summary.reduces)],
    ['History', summary.path],
    ['Configuration', summary.confPath],
  ];
  printTable(
    ['', ''],
    rows.flatMap(([label, text]) => (text ? [[{ text: label, colour: 'bold' }, text]] : [])),
  );
}

function describeCounts(counts: TaskCounts): string {
  return (['total', 'finished', 'failed'] as const)
    .flatMap((key) => (counts[key] === null ? [] : [`${counts[key]} ${key}`]))
    .join(', ');
}

/** Byte for byte, except to a terminal, where a job's text must not be taken for commands. */
async function printFile(settings: HistorySettings, path: string): Promise<void> {
  const file = openArchived(settings, path);
  if (!file) throw new Error(`${path} is in the index but not on disk; run "tasklogs history verify"`);
  try {
    const decoder = new StringDecoder();
    for (let start = 0; start < file.stat.lengthBytes; start += CHUNK_BYTES) {
      const bytes = file.read({ start, end: start + CHUNK_BYTES });
      process.stdout.write(process.stdout.isTTY ? decoder.write(bytes).replace(/[^\n\t]+/g, printable) : bytes);
      await drained();
    }
  } finally {
    file.close();
  }
}
