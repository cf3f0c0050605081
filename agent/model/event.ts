export type EventType =
  | 'task.warned'
  | 'task.killed'
  | 'task.trimmed'
  | 'task.unkillable'
  | 'logs.truncated'
  | 'logs.retired'
  | 'logs.evicted'
  | 'node.pressure'
  | 'node.recovered'
  | 'task.peak'
  | 'task.held'
  | 'task.released'
  | 'disk.stalled'
  | 'disk.recovered'
  | 'agent.paused'
  | 'agent.resumed'
  | 'agent.error';

/** What a step says about something that it did. Never log content, a command line or an environment. */
export interface Report {
  type: EventType;
  /** A sentence for people. */
  reason: string;
  task?: string;
  /** With `path`, it tells the task from an earlier or a later one of the same name. Events of 0.1.0 have none. */
  born?: number;
  job?: string;
  user?: string;
  /** The task's directory, or the root, disk or file that the event is about. */
  path?: string;
  /** The configuration key behind the event. */
  setting?: string;
  file?: string;
  sizeBytes?: number;
  limitBytes?: number;
  freedBytes?: number;
  /** How many processes a kill ended. */
  processes?: number;
  finishedAt?: string;
  /** Of a reused JVM that is removed: its later attempts. */
  attempts?: string[];
  /** In `task.peak`: the most that one log, and all of the task's files together, held during a run. */
  peakFileBytes?: number;
  peakAllFilesBytes?: number;
  /** In `task.peak`: what `overrides` and the sections `map` and `reduce` match besides `user` and `job`. */
  jobName?: string;
  kind?: 'map' | 'reduce';
  /** Who held, released, paused or resumed. */
  by?: string;
  dryRun?: true;
}

export interface AgentEvent extends Report {
  /** Unique, and the same each time that a hook is retried. */
  id: string;
  time: string;
  node: string;
  /** In an alert that stands for a storm of events: how many. */
  count?: number;
  /** Sent by `doctor --test-hooks`. */
  test?: true;
}

export type Reporter = (report: Report) => void;
