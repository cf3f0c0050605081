/** Bad usage or a bad configuration. The command line exits 2 for it. */
export class UsageError extends Error {}
