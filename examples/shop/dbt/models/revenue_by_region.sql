select region, sum(total) as total
from {{ source('gate', 'revenue') }}
group by region
