import type { Report } from '../model/event.js';

const MAX_CONDITIONS = 1000;

/** Things that stay so. Each is reported in the first pass that raises it, and not again while passes go on doing so. */
export class Conditions {
  readonly keys = new Set<string>();
  private readonly reportedBefore: ReadonlySet<string>;

  constructor(
    reportedBefore: readonly string[],
    private readonly report: (report: Report) => void,
  ) {
    this.reportedBefore = new Set(reportedBefore);
  }

  raise(report: Report, key = `${report.path ?? ''} ${report.reason}`): void {
    if (this.keys.size >= MAX_CONDITIONS && report.type === 'agent.error' && key !== 'more') {
      this.raise(
        { type: 'agent.error', reason: `more than ${MAX_CONDITIONS} problems; the rest are not reported` },
        'more',
      );
      return;
    }
    if (!this.reportedBefore.has(key) && !this.keys.has(key)) {
      this.report(report);
    }
    this.keys.add(key);
  }
}
