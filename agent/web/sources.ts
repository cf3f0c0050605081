import type { Survey } from '../reports/survey.js';
import type { JournalReads } from './journal-reads.js';
import type { RecentEvents } from './recent-events.js';
import type { Timeline } from './timeline.js';
import type { Token } from './token.js';

export interface PassedSurvey extends Survey {
  readonly passedAtMs: number;
}

/** What the pages are made from. */
export interface Sources {
  readonly token: Token;
  readonly timeline: Timeline;
  readonly journal: JournalReads;
  readonly recent: RecentEvents;
  isLive(): boolean;
  isReady(): boolean;
  /** Undefined until the first pass has ended. */
  survey(): PassedSurvey | undefined;
  metrics(): Promise<string>;
}
