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
  | 'agent.error';

/** What a step says about something that it did. Never log content, a command line or an environment. */
export interface Report {
  type: EventType;
  /** A sentence for people. */
  reason: string;
  task?: string;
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
