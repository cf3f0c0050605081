/** Keeps job history on a thread of its own, so that neither a large import nor a hung archive holds up anything else. */
import { Worker } from 'node:worker_threads';
import type { HistoryCounts, MaintainOptions } from '../history/maintain.js';
import type { Report } from '../model/event.js';
import type { HistorySettings } from '../model/history-settings.js';

export type ToHistory =
  { settings: HistorySettings; options: Pick<MaintainOptions, 'nowMs' | 'jumps' | 'dryRun'> } | 'stop';
export type FromHistory = { report: Report } | { counts: HistoryCounts } | { failure: string };

export class HistoryThread {
  private worker: Worker | undefined;

  constructor(private readonly report: (report: Report) => void) {}

  /** One at a time. */
  maintain(request: Exclude<ToHistory, 'stop'>): Promise<HistoryCounts> {
    this.worker ??= new Worker(new URL('../daemon/history-worker.js', import.meta.url), {
      resourceLimits: { maxYoungGenerationSizeMb: 4 },
    });
    const { worker } = this;
    return new Promise((resolve, reject) => {
      worker.removeAllListeners('message').removeAllListeners('error');
      worker.on('message', (message: FromHistory) => {
        if ('report' in message) {
          this.report(message.report);
        } else if ('counts' in message) {
          resolve(message.counts);
        } else {
          reject(new Error(message.failure));
        }
      });
      worker.on('error', (error: Error) => {
        this.worker = undefined;
        reject(error);
      });
      worker.postMessage(request);
    });
  }

  /** The pass in progress ends early, and gives up the archive's lock. */
  stop(): void {
    this.worker?.postMessage('stop' satisfies ToHistory);
  }
}
