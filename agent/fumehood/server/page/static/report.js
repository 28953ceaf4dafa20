// The editor of a conversation's report.

import { downloadExport } from "./downloads.js";

export const openReport = (chat) => downloadExport(chat, "html");
