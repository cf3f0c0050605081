/** What one pass tells the next. It is plain data, and losing it costs only time and a repeated report. */
import type { Quiet } from './quiet.js';
import type { Refusal } from './refusals.js';

export interface HistoryMemory {
  /** The settings that the rest holds for, as JSON. */
  settings: string;
  /** What has been reported, so that a lasting problem is reported once. */
  problems: Set<string>;
  refused: Refusal[];
  quiet: Quiet | undefined;
}

export function emptyMemory(): HistoryMemory {
  return { settings: '', problems: new Set(), refused: [], quiet: undefined };
}
