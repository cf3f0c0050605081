import { StringDecoder } from 'node:string_decoder';
import { openArchived, summarizeJob } from '../../history/summary.js';
import type { HistorySettings } from '../../model/history-settings.js';
import { jobFacts } from '../../reports/history.js';
import { printableText } from '../../text/printable.js';
import { type CommonOptions, printJson, printTable } from '../output.js';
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
  if (!summary) {
    throw new Error(`${job} is not in the archive ${settings.done}`);
  }
  if (options.raw) {
    await printFile(settings, summary.path);
  } else if (options.conf) {
    if (!summary.confPath) {
      throw new Error(`${job} was archived without a configuration file`);
    }
    await printFile(settings, summary.confPath);
  } else if (options.json) {
    printJson(summary);
  } else {
    printTable(['', ''], jobFacts(summary));
  }
}

/** Byte for byte, except to a terminal, where a job's text must not be taken for commands. */
async function printFile(settings: HistorySettings, path: string): Promise<void> {
  const file = openArchived(settings, path);
  if (!file) {
    throw new Error(`${path} is in the index but not on disk; run "tasklogs history verify"`);
  }
  try {
    const decoder = new StringDecoder();
    for (let start = 0; start < file.stat.lengthBytes; start += CHUNK_BYTES) {
      const bytes = file.read({ start, end: start + CHUNK_BYTES });
      process.stdout.write(process.stdout.isTTY ? printableText(decoder.write(bytes)) : bytes);
      await drained();
    }
  } finally {
    file.close();
  }
}
